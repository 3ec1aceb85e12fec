"""Making graphs by calling ops."""
