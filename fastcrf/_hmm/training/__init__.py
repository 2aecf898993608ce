"""How an HMM is fitted: from options and data to a model, through restarts of Baum-Welch."""
