"""The user's own model, named as `package.module:Name`."""
