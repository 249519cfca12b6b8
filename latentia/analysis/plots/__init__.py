"""The plots that `latentia.plots` offers and the report embeds."""
