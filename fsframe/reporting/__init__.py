"""Reports, SHAP explanations, and the figures behind `fsframe.plots`."""
