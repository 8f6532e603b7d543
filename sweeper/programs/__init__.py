"""The trainers of arms with a `function` or a `command`: the user's own training program."""
