"""The journal: what services have been told and what they have answered, until a night takes it into the lake."""
