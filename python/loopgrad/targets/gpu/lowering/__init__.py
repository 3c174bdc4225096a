"""From tasks to the `gpu` dialect, and from there to PTX or C."""
