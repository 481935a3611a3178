"""`opcheck run`: hands each call to the engine as the model makes it, in place of writing a dump."""
