/* The calls that need no device, whose answers a test compares with those of rdma-core. */
#include "harness.h"

#include <rdma/rdma_cma.h>

SCENARIO(print_names_and_rates)
{
    for (int n = -1; n < 24; n++) {
        printf("%d: %s; %s; %s; %s\n", n, ibv_node_type_str(n), ibv_port_state_str(n),
               ibv_event_type_str(n), ibv_wc_status_str(n));
        int multiple = ibv_rate_to_mult(n), megabits = ibv_rate_to_mbps(n);
        printf("%d %d %d %d\n", multiple, mult_to_ibv_rate(multiple), megabits,
               mbps_to_ibv_rate(megabits));
    }
    for (int n = 0; n <= RDMA_CM_EVENT_TIMEWAIT_EXIT; n++)
        puts(rdma_event_str(n));
}
