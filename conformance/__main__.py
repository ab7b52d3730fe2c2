"""`python -m conformance` is the `rnn-conformance` command."""

from conformance.harness.cli.main import main

main()
