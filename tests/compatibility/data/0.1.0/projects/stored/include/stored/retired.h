#pragma once

// Nothing includes this header, so a test can delete it.
