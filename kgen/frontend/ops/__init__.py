"""Each family's checks of a call, and the graph or the launch that it comes to."""
