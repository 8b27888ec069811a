#include "formats/pickle.h"

#include "fuzz.h"

void try_input(std::string_view input) { rtrain::parse_pickle(input, "input"); }
