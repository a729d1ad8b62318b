# How the papers train and measure, where that differs from our defaults. Their presets extend this one.
# A model knows every item of the dataset and only each history's newest window, and the weighted metric chooses alone.
model: {windows: last, normalise_weights: false}
train: {catalogue: all, guard: null, refit: false}
evaluate: {new_users: false}
