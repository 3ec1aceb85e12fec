"""The two custom widgets, with their ES modules and the style sheet."""
