#include "brim/distributed/job.h"
#include "brim/framework/util/check.h"

namespace brim::detail {

const std::string& why_no_mpi() {
  static const std::string reason =
      "this build of Brim has no MPI support; install Open MPI (on Debian or Ubuntu: sudo apt-get install "
      "libopenmpi-dev openmpi-bin), and build Brim again";
  return reason;
}

Job& job() { fail<Error>("distributed: {}", why_no_mpi()); }

}  // namespace brim::detail
