"""The layers of the terrain map: what each stores, and how an observation updates it."""
