/* The private symbols of libibverbs, which vendor libraries such as libmlx5 bind as they load.
 * Each must exist under every private version that rdma-core has had, which takes `.symver`. */

#include <errno.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT_AT(local, name, version) \
    extern __typeof__(local) name##_at_##version __attribute__((alias(#local))); \
    __asm__(".symver " #name "_at_" #version "," #name "@IBVERBS_PRIVATE_" #version);
#define EXPORT(local, name) \
    EXPORT_AT(local, name, 34) EXPORT_AT(local, name, 57) EXPORT_AT(local, name, 59) \
    EXPORT_AT(local, name, 64) EXPORT_AT(local, name, 65)

/* A vendor library announces itself when it loads. It is never asked to drive a device. */
static void ignore_driver(void) {}
#define DRIVER_HOOK(version) EXPORT_AT(ignore_driver, verbs_register_driver_##version, version)
DRIVER_HOOK(34) DRIVER_HOOK(57) DRIVER_HOOK(59) DRIVER_HOOK(64) DRIVER_HOOK(65)

static _Bool allow_disassociate_destroy;
EXPORT(allow_disassociate_destroy, verbs_allow_disassociate_destroy)

int farside_query_gid_type(void *context, uint8_t port, unsigned index, unsigned *type);
static int query_gid_type(void *context, uint8_t port, unsigned index, unsigned *type)
{
    return farside_query_gid_type(context, port, index, type);
}
EXPORT(query_gid_type, ibv_query_gid_type)

/* The rest is how a driver talks to the kernel. */
static int refuse(void)
{
    return errno = EOPNOTSUPP;
}

static void *refuse_with_null(void)
{
    refuse();
    return NULL;
}

#define REFUSE(name) EXPORT(refuse, name)
#define REFUSE_WITH_NULL(name) EXPORT(refuse_with_null, name)
#define COMMAND(name) REFUSE(ibv_cmd_##name)

REFUSE(__ioctl_final_num_attrs) REFUSE(execute_ioctl) REFUSE(ibv_read_ibdev_sysfs_file)
REFUSE(ibv_dmabuf_heap_destroy) REFUSE(ibv_dmabuf_heap_free) REFUSE(verbs_init_cq)
REFUSE(verbs_set_ops) REFUSE(verbs_uninit_context) REFUSE(__verbs_log)

REFUSE_WITH_NULL(_verbs_init_and_alloc_context) REFUSE_WITH_NULL(verbs_open_device)
REFUSE_WITH_NULL(ibv_dmabuf_heap_alloc) REFUSE_WITH_NULL(ibv_dmabuf_heap_cc_shared_init)
REFUSE_WITH_NULL(ibv_wr_opcode_str)

COMMAND(advise_mr) COMMAND(alloc_dm) COMMAND(alloc_dmah) COMMAND(alloc_mw) COMMAND(alloc_pd)
COMMAND(attach_mcast) COMMAND(close_xrcd) COMMAND(create_ah) COMMAND(create_comp_cntr)
COMMAND(create_counters) COMMAND(create_cq) COMMAND(create_cq_ex) COMMAND(create_cq_ex2)
COMMAND(create_flow) COMMAND(create_flow_action_esp) COMMAND(create_qp) COMMAND(create_qp_ex)
COMMAND(create_qp_ex2) COMMAND(create_rwq_ind_table) COMMAND(create_srq) COMMAND(create_srq_ex)
COMMAND(create_wq) COMMAND(dealloc_mw) COMMAND(dealloc_pd) COMMAND(dereg_mr) COMMAND(destroy_ah)
COMMAND(destroy_comp_cntr) COMMAND(destroy_counters) COMMAND(destroy_cq) COMMAND(destroy_flow)
COMMAND(destroy_flow_action) COMMAND(destroy_qp) COMMAND(destroy_rwq_ind_table) COMMAND(destroy_srq)
COMMAND(destroy_wq) COMMAND(detach_mcast) COMMAND(export_dmabuf_fd) COMMAND(free_dm)
COMMAND(free_dmah) COMMAND(get_context) COMMAND(inc_comp_cntr) COMMAND(inc_err_comp_cntr)
COMMAND(modify_cq) COMMAND(modify_flow_action_esp) COMMAND(modify_qp) COMMAND(modify_qp_ex)
COMMAND(modify_srq) COMMAND(modify_wq) COMMAND(open_qp) COMMAND(open_xrcd) COMMAND(poll_cq)
COMMAND(post_recv) COMMAND(post_send) COMMAND(post_srq_recv) COMMAND(qp_attach_comp_cntr)
COMMAND(query_comp_cntr_caps) COMMAND(query_context) COMMAND(query_device_any) COMMAND(query_mr)
COMMAND(query_port) COMMAND(query_port_speed) COMMAND(query_qp) COMMAND(query_srq)
COMMAND(read_comp_cntr) COMMAND(read_counters) COMMAND(read_err_comp_cntr) COMMAND(reg_dm_mr)
COMMAND(reg_dmabuf_mr) COMMAND(reg_mr) COMMAND(reg_mr_ex) COMMAND(req_notify_cq) COMMAND(rereg_mr)
COMMAND(resize_cq) COMMAND(set_comp_cntr) COMMAND(set_err_comp_cntr)
