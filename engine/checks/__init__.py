"""Whether two graphs compute the same, and where they part."""
