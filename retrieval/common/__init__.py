"""What every layer uses: checks, files, threads, devices, ranks and linear algebra."""
