"""From a file to a frame. Libraries decode and parse; this code knows research tables' habits."""
