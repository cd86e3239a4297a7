"""The bundled recipes: each TOML file here is registered under its name."""
