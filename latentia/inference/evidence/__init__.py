"""The integral of likelihood times prior, for any model whose density has all its constants."""
