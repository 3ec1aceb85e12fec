"""One panel a file. Each turns its part of the state into widgets, and clicks into its actions."""
