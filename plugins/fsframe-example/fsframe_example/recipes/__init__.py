"""Each TOML file here is registered as a recipe under its name."""
