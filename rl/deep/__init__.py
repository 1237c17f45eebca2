"""Parts for function approximation and for learning from batches."""
