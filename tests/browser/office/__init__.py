"""An app with a custom user model, for a site in a process of its own."""
