"""Pure functions from engine objects to DOT, SVG, HTML and text. Private."""
