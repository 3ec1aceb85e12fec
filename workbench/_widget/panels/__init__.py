"""One panel a file. Each turns the session into widgets, and clicks into its actions."""
