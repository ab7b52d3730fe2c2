"""ONNX cases on disk, and replaying them without torch. docs/corpus.md has the format."""
