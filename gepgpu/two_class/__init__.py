"""What separates two classes (Jelinek et al. 2003, Molecular Cancer Research)."""
