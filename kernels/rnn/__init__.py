"""The time loops of RNN, GRU and LSTM."""
