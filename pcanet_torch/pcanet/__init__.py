"""PCANet: learning the filter banks, and the features that they give."""
