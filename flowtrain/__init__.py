"""RAFT and GMA: training, evaluation and prediction."""
