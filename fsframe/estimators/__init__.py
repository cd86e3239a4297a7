"""The user's model: adapters by library, column subsetting and input forms."""
