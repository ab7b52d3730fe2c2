"""Requirements on ONNX's RNN, GRU and LSTM operators, with no exporter in the way."""
