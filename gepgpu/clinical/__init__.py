"""What the clinic already knows: incidence, Cox models of clinical variables, and risk trees."""
