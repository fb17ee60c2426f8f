// Preloaded into a program, makes it believe that it runs on Linux 6.2.
#include <string.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

int uname(struct utsname *name) {
    int result = syscall(SYS_uname, name);
    strcpy(name->release, "6.2.0");
    return result;
}
