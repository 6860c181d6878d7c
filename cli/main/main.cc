#include "program.h"

int main(int argc, char** argv) { return ingot::cli::run_command(argc, argv); }
