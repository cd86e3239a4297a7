"""The values and protocols that the engine and its plugins share."""
