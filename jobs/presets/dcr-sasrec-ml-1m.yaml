extends: sasrec-ml-1m
model: {method: dcr}
