"""What only a GPU needs: the vendor's libraries, and HIP or CUDA graphs."""
