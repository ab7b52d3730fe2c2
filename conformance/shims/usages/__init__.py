"""Ways to use an RNN that the grammar of programs does not write, in which `validate` looks for harm."""
