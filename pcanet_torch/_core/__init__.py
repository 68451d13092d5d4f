"""What every model of both packages stands on: fitted state, kernels, threads, ranks and memory."""
