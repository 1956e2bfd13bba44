"""How far a setting that was not measured could move the components."""
