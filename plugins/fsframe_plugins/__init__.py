"""The bundled plugins. They use the public API of fsframe alone, as any other package would."""
