// The board alone. Sizes are what the other programs add to this one.
#include "board.h"

int main(void) { return 0; }
