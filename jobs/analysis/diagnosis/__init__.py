"""How much of popularity a table of item vectors holds (Xv et al. 2022, Table 1 and Figure 1)."""
