"""What a worker process shares: the model, decoders and memory limits. It knows no output."""
