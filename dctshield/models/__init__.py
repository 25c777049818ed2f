"""The models: loading a VAE, making its passes cheap, its round trip, and diffusion."""
