/* The GID table. */
#include "harness.h"

#include <net/if.h>

SCENARIO(a_gid_names_its_network_interface)
{
    struct ibv_context *context = open_side().context;
    struct ibv_gid_entry entry, table[16];
    OK(ibv_query_gid_ex(context, PORT, GID_INDEX, &entry, 0));
    CHECK(entry.ndev_ifindex != 0 && entry.ndev_ifindex == if_nametoindex("lo"));
    CHECK(ibv_query_gid_table(context, table, 16, 0) == 2);
    CHECK(table[0].ndev_ifindex == entry.ndev_ifindex);
}
