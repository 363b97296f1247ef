/* Inside the thread pool: a turn, as the piece that this thread runs waits and accounts for it.
 * `loop_user` tells its loop. Neither does anything where that loop is not shared. */
#ifndef BF_PIECE_H
#define BF_PIECE_H

#include <stdbool.h>

/* Helps with the loops inside the other pieces until the turn is due. */
void bf_piece_begin_turn(const void *loop_user, bool (*is_due)(const void *user), const void *user);
void bf_piece_end_turn(const void *loop_user);

#endif
