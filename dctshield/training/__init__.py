"""Training a proposer on the solver's own objective, for one VAE and one preset."""
