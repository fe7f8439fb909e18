/* Part of mpi.h: dynamic processes and the tools interface. They are declared so that
 * programs build, and every call returns an error of class MPI_ERR_UNSUPPORTED_OPERATION. */

#define MPI_MAX_PORT_NAME 256
#define MPI_ARGV_NULL ((char **)0)
#define MPI_ARGVS_NULL ((char ***)0)
#define MPI_ERRCODES_IGNORE ((int *)0)

typedef struct MPIR_T_enum_s *MPI_T_enum;
#define MPI_T_ENUM_NULL ((MPI_T_enum)0)
typedef struct MPIR_T_cvar_handle_s *MPI_T_cvar_handle;
#define MPI_T_CVAR_HANDLE_NULL ((MPI_T_cvar_handle)0)
typedef struct MPIR_T_pvar_handle_s *MPI_T_pvar_handle;
#define MPI_T_PVAR_HANDLE_NULL ((MPI_T_pvar_handle)0)
typedef struct MPIR_T_pvar_session_s *MPI_T_pvar_session;
#define MPI_T_PVAR_SESSION_NULL ((MPI_T_pvar_session)0)
extern const MPI_T_pvar_handle MPI_T_PVAR_ALL_HANDLES;
#define MPI_T_VERBOSITY_USER_BASIC 221
#define MPI_T_VERBOSITY_USER_DETAIL 222
#define MPI_T_VERBOSITY_USER_ALL 223
#define MPI_T_VERBOSITY_TUNER_BASIC 224
#define MPI_T_VERBOSITY_TUNER_DETAIL 225
#define MPI_T_VERBOSITY_TUNER_ALL 226
#define MPI_T_VERBOSITY_MPIDEV_BASIC 227
#define MPI_T_VERBOSITY_MPIDEV_DETAIL 228
#define MPI_T_VERBOSITY_MPIDEV_ALL 229
#define MPI_T_BIND_NO_OBJECT 9700
#define MPI_T_BIND_MPI_COMM 9701
#define MPI_T_BIND_MPI_DATATYPE 9702
#define MPI_T_BIND_MPI_ERRHANDLER 9703
#define MPI_T_BIND_MPI_FILE 9704
#define MPI_T_BIND_MPI_GROUP 9705
#define MPI_T_BIND_MPI_OP 9706
#define MPI_T_BIND_MPI_REQUEST 9707
#define MPI_T_BIND_MPI_WIN 9708
#define MPI_T_BIND_MPI_MESSAGE 9709
#define MPI_T_BIND_MPI_INFO 9710
#define MPI_T_SCOPE_CONSTANT 60438
#define MPI_T_SCOPE_READONLY 60439
#define MPI_T_SCOPE_LOCAL 60440
#define MPI_T_SCOPE_GROUP 60441
#define MPI_T_SCOPE_GROUP_EQ 60442
#define MPI_T_SCOPE_ALL 60443
#define MPI_T_SCOPE_ALL_EQ 60444
#define MPI_T_PVAR_CLASS_STATE 240
#define MPI_T_PVAR_CLASS_LEVEL 241
#define MPI_T_PVAR_CLASS_SIZE 242
#define MPI_T_PVAR_CLASS_PERCENTAGE 243
#define MPI_T_PVAR_CLASS_HIGHWATERMARK 244
#define MPI_T_PVAR_CLASS_LOWWATERMARK 245
#define MPI_T_PVAR_CLASS_COUNTER 246
#define MPI_T_PVAR_CLASS_AGGREGATE 247
#define MPI_T_PVAR_CLASS_TIMER 248
#define MPI_T_PVAR_CLASS_GENERIC 249
#define MPI_T_ERR_MEMORY 59
#define MPI_T_ERR_NOT_INITIALIZED 60
#define MPI_T_ERR_CANNOT_INIT 61
#define MPI_T_ERR_INVALID_INDEX 62
#define MPI_T_ERR_INVALID_ITEM 63
#define MPI_T_ERR_INVALID_HANDLE 64
#define MPI_T_ERR_OUT_OF_HANDLES 65
#define MPI_T_ERR_OUT_OF_SESSIONS 66
#define MPI_T_ERR_INVALID_SESSION 67
#define MPI_T_ERR_CVAR_SET_NOT_NOW 68
#define MPI_T_ERR_CVAR_SET_NEVER 69
#define MPI_T_ERR_PVAR_NO_STARTSTOP 70
#define MPI_T_ERR_PVAR_NO_WRITE 71
#define MPI_T_ERR_PVAR_NO_ATOMIC 72
#define MPI_T_ERR_INVALID_NAME 73
#define MPI_T_ERR_INVALID 74

/* Dynamic processes */
FARSIDE_CALL(int, MPI_Comm_spawn, const char *command, char *argv[], int maxprocs, MPI_Info info,
    int root, MPI_Comm comm, MPI_Comm *intercomm, int errcodes[]);
FARSIDE_CALL(int, MPI_Comm_spawn_multiple, int count, char *commands[], char **argvs[],
    const int maxprocs[], const MPI_Info infos[], int root, MPI_Comm comm, MPI_Comm *intercomm,
    int errcodes[]);
FARSIDE_CALL(int, MPI_Comm_accept, const char *port_name, MPI_Info info, int root, MPI_Comm comm,
    MPI_Comm *newcomm);
FARSIDE_CALL(int, MPI_Comm_connect, const char *port_name, MPI_Info info, int root, MPI_Comm comm,
    MPI_Comm *newcomm);
FARSIDE_CALL(int, MPI_Comm_join, int fd, MPI_Comm *intercomm);
FARSIDE_CALL(int, MPI_Open_port, MPI_Info info, char *port_name);
FARSIDE_CALL(int, MPI_Close_port, const char *port_name);
FARSIDE_CALL(int, MPI_Publish_name, const char *service_name, MPI_Info info, const char *port_name);
FARSIDE_CALL(int, MPI_Unpublish_name, const char *service_name, MPI_Info info,
    const char *port_name);
FARSIDE_CALL(int, MPI_Lookup_name, const char *service_name, MPI_Info info, char *port_name);

/* The tools interface */
FARSIDE_CALL(int, MPI_T_init_thread, int required, int *provided);
FARSIDE_CALL(int, MPI_T_finalize, void);
FARSIDE_CALL(int, MPI_T_enum_get_info, MPI_T_enum enumtype, int *num, char *name, int *name_len);
FARSIDE_CALL(int, MPI_T_enum_get_item, MPI_T_enum enumtype, int which, int *value, char *name,
    int *name_len);
FARSIDE_CALL(int, MPI_T_cvar_get_num, int *num);
FARSIDE_CALL(int, MPI_T_pvar_get_num, int *num);
FARSIDE_CALL(int, MPI_T_category_get_num, int *num);
FARSIDE_CALL(int, MPI_T_cvar_get_index, const char *name, int *which);
FARSIDE_CALL(int, MPI_T_category_get_index, const char *name, int *which);
FARSIDE_CALL(int, MPI_T_cvar_get_info, int which, char *name, int *name_len, int *verbosity,
    MPI_Datatype *datatype, MPI_T_enum *enumtype, char *desc, int *desc_len, int *binding,
    int *scope);
FARSIDE_CALL(int, MPI_T_cvar_handle_alloc, int which, void *object, MPI_T_cvar_handle *handle,
    int *count);
FARSIDE_CALL(int, MPI_T_cvar_handle_free, MPI_T_cvar_handle *handle);
FARSIDE_CALL(int, MPI_T_cvar_read, MPI_T_cvar_handle handle, void *buf);
FARSIDE_CALL(int, MPI_T_cvar_write, MPI_T_cvar_handle handle, const void *buf);
FARSIDE_CALL(int, MPI_T_pvar_get_index, const char *name, int var_class, int *which);
FARSIDE_CALL(int, MPI_T_pvar_get_info, int which, char *name, int *name_len, int *verbosity,
    int *var_class, MPI_Datatype *datatype, MPI_T_enum *enumtype, char *desc, int *desc_len,
    int *binding, int *readonly, int *continuous, int *atomic);
FARSIDE_CALL(int, MPI_T_pvar_session_create, MPI_T_pvar_session *session);
FARSIDE_CALL(int, MPI_T_pvar_session_free, MPI_T_pvar_session *session);
FARSIDE_CALL(int, MPI_T_pvar_handle_alloc, MPI_T_pvar_session session, int which, void *object,
    MPI_T_pvar_handle *handle, int *count);
FARSIDE_CALL(int, MPI_T_pvar_handle_free, MPI_T_pvar_session session, MPI_T_pvar_handle *handle);
FARSIDE_CALL(int, MPI_T_pvar_start, MPI_T_pvar_session session, MPI_T_pvar_handle handle);
FARSIDE_CALL(int, MPI_T_pvar_stop, MPI_T_pvar_session session, MPI_T_pvar_handle handle);
FARSIDE_CALL(int, MPI_T_pvar_reset, MPI_T_pvar_session session, MPI_T_pvar_handle handle);
FARSIDE_CALL(int, MPI_T_pvar_read, MPI_T_pvar_session session, MPI_T_pvar_handle handle, void *buf);
FARSIDE_CALL(int, MPI_T_pvar_readreset, MPI_T_pvar_session session, MPI_T_pvar_handle handle,
    void *buf);
FARSIDE_CALL(int, MPI_T_pvar_write, MPI_T_pvar_session session, MPI_T_pvar_handle handle,
    const void *buf);
FARSIDE_CALL(int, MPI_T_category_get_info, int which, char *name, int *name_len, char *desc,
    int *desc_len, int *num_cvars, int *num_pvars, int *num_categories);
FARSIDE_CALL(int, MPI_T_category_get_cvars, int which, int len, int indices[]);
FARSIDE_CALL(int, MPI_T_category_get_pvars, int which, int len, int indices[]);
FARSIDE_CALL(int, MPI_T_category_get_categories, int which, int len, int indices[]);
FARSIDE_CALL(int, MPI_T_category_changed, int *stamp);
