"""What any program needs: errors, output, processes, files, git and versions."""
